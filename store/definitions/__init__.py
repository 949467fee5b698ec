"""What a lake can hold, each thing defined once: records, tables, arrays, kinds and graph variants."""
