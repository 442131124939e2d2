"""Does a notebook go on after a kill as it would have without one, and if not, was that said?"""
