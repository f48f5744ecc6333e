"""The APIs of model servers, one file each: requests, responses and streams."""
