"""Problems so small that ``solve`` would spend longer around the search than in it.

One kernel solves such a problem on its whole matrix and checks the certificate. It serves single
calls and batches alike. Whatever it cannot prove at once, bad input included, is left to ``solve``.
"""
