"""Steering a live job from outside: signals, command files and a heartbeat."""
