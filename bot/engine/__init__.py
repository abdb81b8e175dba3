"""The engine, which owns threads and their runners; the handle through which programs use it; and intake."""
