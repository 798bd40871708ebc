from vlrepro.errors import UserError
from vlrepro.io.importing import enclosing_project


def upgrade() -> None:
    """Merge the installed vlrepro into this project, and keep your edits."""
    from vlrepro.project.upgrade import merge

    if (project := enclosing_project()) is None:
        raise UserError("This is not a vlrepro project. Change to a folder that `init` made.")
    merge.upgrade(project)
