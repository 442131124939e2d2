"""The kinds of object that a plain pickle gets wrong. Each file both saves and loads one kind.

Stored pickles call the functions here that are marked "Stored", so those keep their names, their
signatures and their files.
"""
