"""How the kernel is compiled, and how it reaches memory. No labelling rule is here.

Theory of operation. The kernel is written as many small functions, and must run as if it were one:
a single bar has under a microsecond, and a new process should label within a second.

1. Memory. numba unpacks every array that crosses a call and counts its references, which costs
   more than labelling a bar. So Python passes addresses, as integers. `records` lays the classes of
   `kernel/layout.py` over them, and `memory` has the casts. Python owns the columns and keeps them
   alive during a call. What grows with the open windows, such as a queue of `queues`, the kernel
   allocates and releases itself. Nothing checks an index unless NUMBA_BOUNDSCHECK is set.

2. Compiling. `jit` knows two kinds of function. An entry point (`compiled`, `brief`) is called from
   Python. A part (`routine`, `usual`, `inlined`) is called only by compiled code. numba would
   optimise a part and make machine code of it, and again inside each caller. With `shortcuts` a
   part is only translated, and each entry point is optimised once, as a whole, with its parts.

3. Loading. The first call of an entry point takes the first of these that `cache` can get:

       the wheel's file in prebuilt/  ->  this machine's file  ->  compile, and save that file

   A file's name is a digest of the source, the signature, numba's and Python's versions and the
   processor, and its content has a checksum. So code that is stale, foreign or damaged is never
   run: it counts as absent. `streamlabel/precompile.py` makes the wheel's files.

4. Results. `output` writes the windows that have ended to the caller's columns. For a single bar,
   `boxing` makes the `Label` objects too, before the call returns.

Only `shortcuts` uses numba's private names. If one has moved, numba compiles in its own, slower
way. A name that stays but behaves otherwise cannot be caught, so pyproject.toml caps numba at the
newest release that was tested.
"""
