"""Seeded scene generators and sensor models that produce observations without rendering images."""
