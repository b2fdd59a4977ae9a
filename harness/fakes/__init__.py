"""Stand-ins for the hardware, the services and the programs that cannot run here."""
