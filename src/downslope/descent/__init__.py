"""The one descent loop, the methods that steer it, and the verdict on where it ends."""
