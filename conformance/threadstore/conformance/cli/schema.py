"""`threadstore schema`: prints the JSON Schemas, for providers in other languages."""

from pathlib import Path

import click

from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.streams import print_text


@click.command()
@click.argument("name", required=False)
@click.option(
    "--write",
    "output_directory",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write NAME, or every schema, to DIR/NAME.json.",
)
def schema(name: str | None, output_directory: Path | None) -> int:
    """Print a JSON Schema, or list the schema names."""
    from threadstore.conformance.file_validation.published import PUBLISHED_SCHEMAS, format_schema

    if output_directory is None:
        print_text("\n".join(PUBLISHED_SCHEMAS) if name is None else format_schema(name).rstrip())
        return 0
    text_by_name = {
        schema_name: format_schema(schema_name)
        for schema_name in (PUBLISHED_SCHEMAS if name is None else [name])
    }
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        for schema_name, text in text_by_name.items():
            (output_directory / f"{schema_name}.json").write_bytes(text.encode())
    except OSError as error:
        raise SetupError(f"cannot write {error.filename or output_directory}: {error.strerror}") from None
    return 0
