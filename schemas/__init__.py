"""The vocabulary: records, commands, codecs, keys, durations and errors."""
