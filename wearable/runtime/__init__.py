"""Pipelines that connect cameras, perception, guidance and feedback: live on threads, or offline in one thread."""
