"""What the network sees of an image. Everything here runs on the device."""
