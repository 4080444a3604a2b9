"""Blobs as objects under a prefix, beside an object that names the catalog they belong to."""

import io
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Any, cast

from lazy_dagster.registry.backends.base import Blob
from lazy_dagster.registry.backends.s3.client import Refused, request
from lazy_dagster.registry.backends.s3.reader import RangeReader
from lazy_dagster.registry.errors import RegistryError
from lazy_dagster.registry.faults import crash_point

_ONE_REQUEST = 32 << 20  # More than this waits in a temporary file, and goes in parts.
_PART, _MAX_PARTS = 8 << 20, 10_000


class S3Blobs:
    """A `BlobStore` at `s3://bucket/prefix`. The endpoint and credentials are boto3's to find."""

    shared = True

    def __init__(self, url: str, owner: str, patience: float) -> None:
        self._url, self._owner, self._request = url, owner.encode(), partial(request, url, patience)
        prefix = f"{url}/".split("/", 3)[3]
        self._marker, self._prefix = f"{prefix}owner", f"{prefix}blobs/"
        self._is_ours = False

    def claim(self) -> None:
        """Mark the prefix as this catalog's, unless it is another's."""
        if self._read_owner() is None:
            try:
                self._request("put_object", Key=self._marker, Body=self._owner, IfNoneMatch="*")
            except Refused as refusal:
                if refusal.code != "PreconditionFailed":
                    raise
        if self._read_owner() != self._owner:
            raise RegistryError(
                f"{self._url} holds the files of another registry, and each one's gc would delete "
                "the other's. Name a new prefix."
            )

    def put(self, write: Callable[[IO[bytes]], str]) -> str:
        crash_point("blob.before_write")
        with SpooledTemporaryFile(_ONE_REQUEST) as spool:
            name = write(spool)
            crash_point("blob.after_write")
            size = spool.seek(0, io.SEEK_END)
            spool.seek(0)
            if size <= _ONE_REQUEST:
                self._call("put_object", Key=self._prefix + name, Body=spool.read())
            else:
                self._upload_in_parts(name, spool.fileno(), size)
        crash_point("blob.after_upload")
        return name

    def open(self, name: str) -> IO[bytes]:
        return cast(IO[bytes], RangeReader(partial(self._fetch, name)))

    def path(self, name: str) -> None:
        return None

    def stat(self, name: str) -> Blob | None:
        try:
            found = self._call("head_object", Key=self._prefix + name)
        except FileNotFoundError:
            return None
        return Blob(name, found["ContentLength"], int(found["LastModified"].timestamp()))

    def untouched(self, name: str) -> bool:
        return self.stat(name) is not None  # An object cannot be changed in place.

    def scan(self) -> Iterator[Blob]:
        following: dict[str, str] = {}
        while True:
            page = self._call("list_objects_v2", Prefix=self._prefix, Delimiter="/", **following)
            for found in page.get("Contents", ()):
                name = found["Key"].removeprefix(self._prefix)
                yield Blob(name, found["Size"], int(found["LastModified"].timestamp()))
            if not page.get("IsTruncated"):
                return
            following = {"ContinuationToken": page["NextContinuationToken"]}

    def delete(self, name: str) -> None:
        crash_point("blob.before_delete")
        with suppress(FileNotFoundError):
            self._call("delete_object", Key=self._prefix + name)
        crash_point("blob.after_delete")

    def discard_uploads(self, before: float) -> None:
        # One page of a thousand: the next gc takes the rest.
        for upload in self._call("list_multipart_uploads", Prefix=self._prefix).get("Uploads", ()):
            at = {"Key": upload["Key"], "UploadId": upload["UploadId"]}
            with suppress(Refused, FileNotFoundError):  # It has finished meanwhile.
                times = [p["LastModified"] for p in self._call("list_parts", **at).get("Parts", ())]
                latest = max(times, default=upload.get("Initiated"))
                if latest and latest.timestamp() < before:
                    self._call("abort_multipart_upload", **at)

    def _upload_in_parts(self, name: str, file: int, size: int) -> None:
        """Each part is a request of its own, so one that fails is sent again alone."""
        at = {"Key": self._prefix + name}
        at["UploadId"] = self._call("create_multipart_upload", **at)["UploadId"]
        length, failed = max(_PART, size // _MAX_PARTS + 1), threading.Event()

        def send(start: int) -> dict[str, Any]:
            part = {"PartNumber": start // length + 1}
            if failed.is_set():
                return part
            try:
                sent = self._call("upload_part", **at, **part, Body=os.pread(file, length, start))
            except BaseException:
                failed.set()
                raise
            return part | {"ETag": sent["ETag"]}

        try:
            with ThreadPoolExecutor(8) as pool:
                parts = list(pool.map(send, range(0, size, length)))
            self._call("complete_multipart_upload", **at, MultipartUpload={"Parts": parts})
        except RegistryError as error:
            # A completion whose answer was lost is sent again, and finds its upload gone.
            if isinstance(error, Refused) and error.code == "NoSuchUpload" and self.stat(name):
                return
            with suppress(RegistryError):  # Then gc ends it.
                request(self._url, 0, "abort_multipart_upload", **at)
            raise

    def _fetch(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        span = f"bytes={start}-{start + length - 1}"
        try:
            found = self._call("get_object", Key=self._prefix + name, Range=span)
        except Refused as refusal:
            if refusal.code != "InvalidRange":
                raise
            return b"", 0  # No range is within an empty object.
        size = found.get("ContentRange", "").rpartition("/")[2] or len(found["Body"])
        return found["Body"], int(size)

    def _call(self, operation: str, **arguments: Any) -> Any:
        if not self._is_ours and self._read_owner() != self._owner:
            raise RegistryError(
                f"What this host reaches as {self._url} is not the storage of this registry. "
                "Give every host an AWS_ENDPOINT_URL and credentials for the same bucket."
            )
        self._is_ours = True
        return self._request(operation, **arguments)

    def _read_owner(self) -> bytes | None:
        try:
            return bytes(self._request("get_object", Key=self._marker)["Body"])
        except FileNotFoundError:
            return None
