"""PraisonAI's names for what our own tools do."""

from collections.abc import Collection, Iterable

from bot.app.roles import tool_names

SEARCH = "web_search"
_THEIR_NAMES = {
    SEARCH: "internet_search internet_search_tool InternetSearchTool search_tool search_web duckduckgo "
    "duckduckgo_search tavily_search tavily exa_search searxng_search SerperDevTool",
    "web_fetch": "ScrapeWebsiteTool scrape_page extract_text extract_links crawl web_crawl tavily_extract",
    "shell": "execute_command execute_code code_interpret CodeInterpreterTool",
    "read_file": "FileReadTool",
    "write_file": "FileWriterTool",
    "edit_file": "apply_patch",
    "list_files": "DirectoryReadTool glob",
    "search_files": "grep",
}
_OURS = {theirs.lower(): ours for ours, names in _THEIR_NAMES.items() for theirs in names.split()}
_FILES = ("read_file", "write_file", "list_files")
TOOLSETS = {
    "web": (SEARCH,),
    "scraping": ("web_fetch",),
    "files": _FILES,
    "code": ("shell",),
    "system": ("shell",),
    "safe": (SEARCH, "read_file"),
    "research": (SEARCH, "web_fetch", *_FILES),
    "development": ("shell", *_FILES),
    "coding": ("shell", "edit_file", "search_files", *_FILES),
}


def our_names(given: Iterable[str], installed: Collection[str] = ()) -> tuple[str, ...]:
    """An installed tool keeps its name, whatever that means in PraisonAI."""
    return tool_names([name if name in installed else _OURS.get(name, name) for name in tool_names(list(given))])
