"""Users' files, tables, atomic writes, data sources and HTTP. No torch."""
