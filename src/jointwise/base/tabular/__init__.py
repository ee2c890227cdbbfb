"""Read CSV, TSV and Parquet tables, whole or as a stream: the one home of DuckDB."""
