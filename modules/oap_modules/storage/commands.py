"""`oap backup` and `oap restore`. A backup is a zip of the store's files, so a damaged one is noticed."""

import os
import shutil
import tempfile
import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import click

from oap.client import Client, client_option
from oap.commands import config_option
from oap.config import Config
from oap.errors import OapError
from oap_modules.storage.embedded import EmbeddedSettings
from oap_modules.storage.embedded_files import FILE_NAME, check_format

_DAMAGED = (BadZipFile, EOFError, zlib.error)
file_argument = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))


@click.command()
@file_argument
@client_option
def backup(client: Client, file: Path) -> None:
    """Copy a running server's embedded store to a new FILE."""
    if file.exists():
        raise OapError(f"{file} exists; name a new file")
    try:
        with tempfile.NamedTemporaryFile(dir=file.parent, prefix=f"{file.name}.") as draft:
            for chunk in client.stream("/status/backup"):
                draft.write(chunk)
            draft.flush()
            with ZipFile(draft.name) as archive:
                if archive.testzip():
                    raise BadZipFile
            os.fsync(draft.fileno())
            Path(draft.name).replace(file)
            # It is about to be removed.
            Path(draft.name).touch()
    except _DAMAGED:
        raise OapError("the server broke off the backup; see its log") from None
    except OSError as error:
        raise OapError(f"cannot write {file}: {error.strerror}") from None
    click.echo(f"Wrote {file}, {file.stat().st_size / 2**20:.1f} MiB")


@click.command()
@file_argument
@config_option
def restore(config: Path, file: Path) -> None:
    """Make the embedded store from a backup FILE. Run it with the server's settings, before the server."""
    folder = Config(config, os.environ).settings("storage", "embedded", EmbeddedSettings).data_dir
    unpack(file, folder)
    click.echo(f"Restored {folder / 'store'}")


def unpack(file: Path, data: Path) -> None:
    """All or nothing, and never over a store."""
    if (store := data / "store").exists():
        raise OapError(f"{store} exists: stop the server and move it away first")
    try:
        with ZipFile(file) as archive:
            if not (names := archive.namelist()) or not all(map(FILE_NAME.fullmatch, names)):
                raise BadZipFile
            check_format(names, file)
            data.mkdir(0o700, parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(prefix="store.", dir=data))
            try:
                archive.extractall(draft)
                for path in draft.iterdir():
                    path.chmod(0o600)
                    with path.open("rb") as written:
                        os.fsync(written.fileno())
                draft.rename(store)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except _DAMAGED:
        raise OapError(f"{file} is not a whole backup") from None
    except OSError as error:
        raise OapError(f"{error.filename or store}: {error.strerror}") from None
