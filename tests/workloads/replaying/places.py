"""Makes a Python function of each frame in a trace, so that each of its places is a stack here."""

import ast
import re
import time

# A thread spins through short gaps, as the job computed through them. It sleeps through long ones,
# which leaves the GIL to the thread whose turn it is.
TEMPLATE = """
def frame(steps):
    for due, function, arguments in steps:
        due += origin
        gap = due - clock()
        if gap > 0.001:
            sleep(gap - 0.0002)
        while clock() < due:
            pass
        function(*arguments)
"""


class Places:
    def __init__(self):
        self.globals = {"clock": time.monotonic, "sleep": time.sleep}
        self.functions = {}
        self.root = self.function_for("thread")

    def start_clock(self):
        """Makes now the start of the trace."""
        self.globals["origin"] = time.monotonic()

    def function_for(self, frame):
        """All of its code is on one line of its own, so a sample finds it where its launches do."""
        if frame not in self.functions:
            tree = ast.parse(TEMPLATE)
            name = tree.body[0].name = re.sub(r"\W+", "_", frame.split("): ")[-1]).strip("_")
            for node in ast.walk(tree):
                node.lineno = node.end_lineno = len(self.functions) + 1
                node.col_offset = node.end_col_offset = 0
            defined = {}
            exec(compile(tree, "<trace>", "exec"), self.globals, defined)
            self.functions[frame] = defined[name]
        return self.functions[frame]

    def nest(self, steps):
        """Turns a thread's `(time, place, calls)` into the steps of its root function."""
        place, bodies = (), [[]]
        for due, wanted, calls in steps:
            if wanted[: len(place)] != place:
                # The frames that end here last until then. `int` is a function that adds no frame.
                bodies[-1].append((due, int, ()))
                while wanted[: len(place)] != place:
                    place = place[:-1]
                    bodies.pop()
            for frame in wanted[len(place) :]:
                body = []
                bodies[-1].append((due, self.function_for(frame), (body,)))
                bodies.append(body)
            place = wanted
            bodies[-1].extend((due, function, arguments) for function, arguments in calls)
        return bodies[0]
