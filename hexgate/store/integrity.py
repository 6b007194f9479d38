TABLES: list[str] = []
