//! Reads an ELF file, plans its probes and writes the measured copy.
