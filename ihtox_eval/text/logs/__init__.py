"""Reading model outputs from logs of many shapes, and scanning them for loops."""
