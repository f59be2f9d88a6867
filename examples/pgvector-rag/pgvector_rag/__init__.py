"""A small RAG backend: FastAPI, PostgreSQL with pgvector, and all-MiniLM-L6-v2."""
