"""Enters a subinterpreter before the attach, and runs two CPU-bound threads there."""

import os
from concurrent import interpreters

FOLDER = os.path.dirname(os.path.abspath(__file__))
interpreter = interpreters.create()
interpreter.exec(f"import sys; sys.path.append({FOLDER!r}); import rivals")
interpreter.close()
