"""h5py's files that are open for reading, and their groups and datasets."""

from __future__ import annotations

import operator
import sys
from typing import Any

from .. import descriptors
from ..reducers import CannotSave
from ..reopen import files, stamps
from .contract import Library, Reducer, Save
from .handles import Handles, reading_again


class H5py(Library):
    modules = ("h5py",)

    def is_spent(self, value: Any) -> bool:
        return isinstance(value, sys.modules["h5py"].HLObject) and not value.id.valid

    def reducer(self, save: Save) -> Reducer | None:
        h5py = sys.modules.get("h5py")
        return _Objects(h5py, save) if hasattr(h5py, "HLObject") else None


class _Objects(Handles):
    def __init__(self, h5py: Any, save: Save) -> None:
        super().__init__(save, h5py.File, h5py.Group, h5py.Dataset, h5py.Datatype)
        self._h5py = h5py
        named = (value for name, value in save.variables.items() if name not in save.secret)
        #: `dataset.file` is a new object each time, but closing the user's must close the dataset.
        self._files = {v.id.id: v for v in named if type(v) is h5py.File and v.id.valid}

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        # A subclass, as h5pickle's, may know how to pickle itself.
        if type(value) not in self.types:
            return NotImplemented, False
        return super().reduce(value, may_share=may_share)

    def look_at(self, value: Any, changes: list[str]) -> Any:
        if not value.id.valid:
            raise CannotSave("a closed HDF5 file")
        file = value if type(value) is self._h5py.File else value.file
        file = self._files.setdefault(file.id.id, file)
        if file.mode != "r":
            raise CannotSave("an HDF5 file that is open for writing")
        number = file.id.get_vfd_handle() if file.driver == "sec2" else -1
        if not (opened := descriptors.regular_file(number, file.filename, is_read_only=True)):
            raise CannotSave("an HDF5 file that was not opened from a path with the default driver")
        stamp = stamps.of_contents(opened.path, opened.status)
        if value is file:
            return files.hdf5, (stamp, _options(file))
        if type(value) is self._h5py.File:
            return files.hdf5_again, (file,)
        with reading_again(number, self._watcher):
            if not value.name or file.get(value.name) != value:
                raise CannotSave("an HDF5 object that has no name in its file")
            return operator.getitem, (file, value.name)


def _options(file: Any) -> dict[str, Any]:
    access = file.id.get_access_plist()
    options = dict(zip(("rdcc_nslots", "rdcc_nbytes", "rdcc_w0"), access.get_cache()[1:]))
    if hasattr(access, "get_file_locking") and not access.get_file_locking()[0]:
        options["locking"] = False
    return {**options, "swmr": file.swmr_mode}
