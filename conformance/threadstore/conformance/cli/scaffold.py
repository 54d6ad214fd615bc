"""Renders and writes the files of a new provider project."""

import json
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit

from threadstore.conformance.support.errors import SetupError

SOURCE_VARIABLE = "THREADSTORE_SOURCE"

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def get_kit_source() -> str | None:
    """Return the pip URL of the HTTPS repository that this kit was installed from, or None."""
    origin = json.loads(distribution("threadstore-conformance").read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", ""))
    if "vcs_info" not in origin or url.scheme != "https":
        return None
    url_without_credentials = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    return f"{origin['vcs_info']['vcs']}+{url_without_credentials}@{origin['vcs_info']['commit_id']}"


def render_project_files(template_names: list[str]) -> dict[Path, str]:
    """Return each file's text by relative path. Later `template_names` override earlier ones."""
    source = get_kit_source() or f"${{{{ vars.{SOURCE_VARIABLE} }}}}"
    files = {}
    for template_path in (
        path
        for template_name in template_names
        for path in sorted((_TEMPLATE_DIRECTORY / template_name).rglob("*"))
    ):
        if template_path.is_file():
            parts = template_path.relative_to(_TEMPLATE_DIRECTORY).parts[1:]
            relative_path = Path(*(part.replace("dot-", ".", 1).removesuffix(".tmpl") for part in parts))
            files[relative_path] = template_path.read_text(encoding="utf-8").replace("{{kit_source}}", source)
    if "typescript" in template_names:
        from threadstore.conformance.file_validation.published import PUBLISHED_SCHEMAS, format_schema

        files |= {
            Path("schemas", f"{name}.json"): format_schema(name)
            for name in PUBLISHED_SCHEMAS
            if name.endswith("-request")
        }
    return files


def write_project(template_names: list[str], output_directory: Path) -> tuple[list[Path], list[Path]]:
    """Write the project, and return the paths written and the existing paths left unchanged."""
    written_paths: list[Path] = []
    existing_paths: list[Path] = []
    for relative_path, text in render_project_files(template_names).items():
        path = output_directory / relative_path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists() or path.is_symlink():
                existing_paths.append(path)
            else:
                path.write_text(text, encoding="utf-8")
                written_paths.append(path)
        except OSError as error:
            raise SetupError(f"cannot write {path}: {error.strerror}") from None
    return written_paths, existing_paths
