//! Crashes, outages and SQL that bypasses the models.
