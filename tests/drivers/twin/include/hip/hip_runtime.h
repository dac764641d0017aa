// Twins get the device language from device.h.
