"""Becomes each interpreter named in turn, the last of them from a second thread."""

import os
import sys
import threading

from harness import burn, wait_for_test

stage, later = int(sys.argv[1]), sys.argv[2:]
if stage == 0:
    wait_for_test()
# The same code under another name, so likely at the same addresses.
scope = {"burn": burn}
exec(f"def stage_{stage}(): burn(0.3)", scope)
scope[f"stage_{stage}"]()
if later:
    arguments = (later[0], [later[0], __file__, str(stage + 1), *later[1:]])
    if len(later) > 1:
        os.execv(*arguments)
    threading.Thread(target=os.execv, args=arguments).start()
