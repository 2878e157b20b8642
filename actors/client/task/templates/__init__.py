"""Rendering a task's templates."""
