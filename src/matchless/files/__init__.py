"""Readers and writers.

``text`` and ``atomic`` get bytes from and to the disk. ``tables`` and ``arrays`` read rows and
columns, and ``problems`` makes a matching problem of them. ``output``, ``models`` and
``certificates`` write results. Each other module reads the formats of one field.
"""
