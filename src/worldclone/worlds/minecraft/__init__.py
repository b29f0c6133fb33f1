"""Worlds in the manner of Minecraft: the generated village, and boxes cut from real saves."""
