//! Writes that gather in a buffer before they reach the database.
