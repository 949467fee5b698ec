"""The definitions of what a lake can hold: records, tables, arrays, kinds of family and graph variants."""
