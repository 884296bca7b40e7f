"""What every layer may use: warnings as data, memory limits, atomic writes, parallel jobs and checks of settings."""
