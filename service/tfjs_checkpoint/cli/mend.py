from pathlib import Path
from typing import Annotated

import typer

from tfjs_checkpoint.cli._output import progress, say, warn
from tfjs_checkpoint.cli._store import verify, with_settings
from tfjs_checkpoint.problems import Damaged, NotFound
from tfjs_checkpoint.settings import Location


@with_settings
def mend(location: Location, backup: Annotated[Path, typer.Argument(help="A folder that `backup` wrote.")]) -> None:
    """Give each damaged snapshot its bytes again from a backup, and check the store. Ids, tags and forks stay."""
    from tfjs_checkpoint.snapshots.checking import check
    from tfjs_checkpoint.storage.mending import mend_from
    from tfjs_checkpoint.storage.store import open_store

    with open_store(location, create=False) as store, open_store(Location(data_dir=backup), create=False) as copy:
        with progress("Looking for damage") as update:
            damaged = check(store, update).damaged
        for row in damaged:
            try:
                mend_from(store, row, copy)
            except NotFound:
                warn(f"The backup doesn't hold {row.id}.")
            except Damaged as error:
                warn(f"The backup's copy of {row.id} is damaged too: {error.cause}.")
            else:
                say(f"Mended {row.id}.")
        verify(store, "The store")
