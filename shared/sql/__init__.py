"""Users' SQL: its statements, the tables it reads, and the text that PostgreSQL is sent."""
