#!/usr/bin/env python3
"""Build a context-provider fixture in DIR, then apply one named drift to it.

DIR (new or empty) receives repo/, provider/, clients/, home/, receipt.json and bench/.
The repository starts dirty, so its status hashes are not the hash of empty input.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
WHEN = "2026-01-01T00:00:00Z"
FIRST, DRAFT = "repo/src/p000/m00000.py", "repo/src/draft.py"
BINARY, ARTIFACT = "provider/codebase-memory-mcp", "repo/.codebase-memory/graph.db.zst"
STORE, CONFIG = "provider/store.db", "provider/config.db"
CODEX, CLAUDE = "clients/codex.toml", "clients/claude.json"
GIT_ENV = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "Fixture"), ("EMAIL", "fixture@example.invalid"), ("DATE", WHEN))
}


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Fixture:
    """A fixture directory and the receipt that describes it before any drift."""

    def __init__(self, base: Path, count: int) -> None:
        self.base, self.repo = base, base / "repo"
        self.repo.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")
        sources = [f"repo/src/p{n // 100:03}/m{n:05}.py" for n in range(count - 1)]
        for n, name in enumerate(sources):  # 10,240 bytes each
            self.put(name, f"value_{n:06} = {n:016}\n" * 320)
        for name in ("repo/README.md", "repo/src/NOTES.txt", BINARY, STORE, CONFIG):
            self.put(name, f"placeholder for {name}\n")
        self.put("repo/.gitignore", ".codebase-memory/\n*.gen.py\n")
        self.put("repo/.cbmignore", "*.txt\n")
        self.put("repo/.git/info/exclude", "*.swp\n")
        self.git("-c", "core.bigFileThreshold=1k", "add", "-A")  # one pack, not a file for each
        self.git("-c", "gc.auto=0", "-c", "maintenance.auto=false", "commit", "-qm", "baseline")
        self.put(DRAFT, "draft = 1\n")
        self.put(ARTIFACT, "placeholder graph\n")
        self.put(CODEX, '[mcp_servers.codebase-memory]\ndisabled_tools = ["index_repository"]\n')
        self.put(CLAUDE, '{"permissions": {"deny": ["mcp__codebase-memory__index_repository"]}}\n')
        self.put("home/ignore-present", "*.bak\n")
        self.receipt = self.describe(sorted([*sources, DRAFT]))

    def git(self, *args: str) -> bytes:
        env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")} | GIT_ENV
        return subprocess.check_output(["git", *args], cwd=self.repo, env=env)

    def put(self, name: str, text: str) -> None:
        (self.base / name).parent.mkdir(parents=True, exist_ok=True)
        (self.base / name).write_bytes(text.encode())

    def remove(self, name: str) -> None:
        (self.base / name).unlink()

    def flip(self, name: str) -> None:
        """Change one byte while keeping the size and modification time."""
        path = self.base / name
        before, data = path.stat(), path.read_bytes()
        path.write_bytes(data[:1].swapcase() + data[1:])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def symlink(self, name: str) -> None:
        """Move a file or directory aside and leave a link to it in its place."""
        (self.base / name).symlink_to((self.base / name).rename(self.base / "moved"))

    def entry(self, name: str, relative: bool = False) -> Json:
        data = (self.base / name).read_bytes()
        path = name.removeprefix("repo/") if relative else str(self.base / name)
        return {"path": path, "size_bytes": len(data), "sha256": sha256(data)}

    def status(self, prefix: str, *pathspec: str) -> Json:
        raw = self.git("status", "--porcelain=v1", "-z", "--untracked-files=all", *pathspec)
        return {f"{prefix}_sha256": sha256(raw), f"{prefix}_entry_count": raw.count(0)}

    def describe(self, sources: list[str]) -> Json:
        root = str(self.repo)
        manifest: Json = {"schema": "codebase-memory-indexed-source-manifest/v1", "root": root}
        manifest |= {"project": "fixture", "files": [self.entry(s, True) for s in sources]}
        canonical = json.dumps(manifest, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
        ignores = (".cbmignore", ".git/info/exclude", ".gitignore")
        return {
            "schema": "codebase-memory-arise-receipt/v1",
            "created_at": WHEN,
            "evidence_class": "system_evidence_for_provider_health; "
            "engineering_inference_for_graph_results",
            "project": {
                "name": "fixture",
                "root": root,
                "branch": "main",
                "indexed_scope": "src",
                "head_sha": self.git("rev-parse", "HEAD").decode().strip(),
                **self.status("worktree_status"),
                **self.status("indexed_scope_status", "--", "src"),
            },
            "tool": {
                "version": "codebase-memory-mcp 0.9.0",
                "binary": self.entry(BINARY),
                "official_release": "https://example.invalid/releases/tag/v0.9.0",
                "release_archive_sha256": sha256(b"archive"),
            },
            "runtime": {
                "cache_dir": str(self.base / "provider"),
                "allowed_root": root,
                "memory_budget_mb": 512,
                "auto_index": False,
                "auto_watch": False,
                "auto_index_limit": 20_000,
                "index_command": "provider cli index_repository",
            },
            "index": {
                "status": "ready",
                "nodes": 320 * len(sources),
                "edges": len(sources),
                "indexed_file_count": len(sources),
                "skipped_count_observed": 0,
                "degraded_observed": False,
                "config_db": self.entry(CONFIG),
                "store_db": self.entry(STORE),
                "store_db_mtime": WHEN,
                "repo_artifact": self.entry(ARTIFACT),
                "repo_artifact_mtime": WHEN,
            },
            "source_manifest": manifest | {"source_set_id": sha256(canonical.encode())},
            "discovery_inputs": {
                "precedence_note": "Git's ignore files first, then the provider's own.",
                "files": [self.entry(f"repo/{name}", True) for name in ignores],
                "global_excludes": [
                    self.entry("home/ignore-present") | {"present": True},
                    {"path": str(self.base / "home/ignore-absent"), "present": False},
                ],
            },
            "client_configs": {
                "codex": self.entry(CODEX),
                "claude": self.entry(CLAUDE),
                "codex_disabled_tools": ["index_repository"],
            },
            "freshness": {
                "detect_changes_changed_count": 1,
                "detect_changes_is_authoritative_for_graph_freshness": False,
                "reason": "A diff against HEAD cannot tell what was indexed.",
                "worktree_status_note": "Only the scoped status decides.",
                "required_comparison": [
                    "project.head_sha",
                    "project.branch",
                    "project.indexed_scope_status_sha256",
                    "source_manifest.source_set_id",
                    "discovery_inputs.files[*].sha256",
                    "tool.binary.sha256",
                ],
            },
            "evidence_boundary": {
                "provider_health": "File hashes show that the provider is unchanged.",
                "graph_results": "Treat as engineering inference. Proves nothing about "
                "signoff, physical, synthesis, numeric, runtime or compile results.",
            },
        }


def run_record(graph: bool, receipt_sha: str, source_set_id: str) -> Json:
    """One arm of the benchmark pair. A string in the table is the reason a value is missing."""
    variant, skip = "codebase_memory_assisted" if graph else "rg_open", "not_applicable"
    table: dict[str, tuple[float | str, float | str]] = {
        "time_to_first_relevant_ms": (5200, 1850.5),
        "time_to_final_answer_ms": (9100, 6400),
        "wrong_paths_before_first_relevant": (3, 1),
        "first_relevant_rank": (4, 2),
        "checked_graph_results": (skip, 7),
        "stale_graph_results": (skip, 1),
        "uncheckable_graph_results": (skip, 2),
        "fallback_episodes": (skip, 1),
        "fallback_tool_calls": (skip, 2),
        "input_tokens": (14000, 9500),
        "output_tokens": (800, "usage_not_reported"),
        "provider_cost_usd": (0.054, 0.0405),
    }
    metrics = {
        name: {"value": None, "source": "unavailable", "missing_reason": value}
        if isinstance(value := pair[graph], str)
        else {"value": value, "source": "fixture", "missing_reason": ""}
        for name, pair in table.items()
    }
    same = [
        "shared_control_profile",
        "benchmark_package",
        "corpus",
        "oracle_manifest",
        "assignment",
    ]
    return {
        "schema_version": 1,
        "protocol_version": "codebase-memory-navigation-ab-v1",
        "analysis_boundary": "engineering_inference_navigation_only",
        "evidence_class": "engineering_inference",
        "run_id": f"find-value.{variant}",
        "case_pair_id": "find-value.1",
        "case_id": "find-value",
        "case_order": 1,
        "variant": variant,
        "run_status": "completed",
        "metrics": metrics,
        "started_at": WHEN,
        "ended_at": "2026-01-01T00:00:10Z",
        "controls": {f"{name}_sha256": sha256(name.encode()) for name in same}
        | {
            "runtime_label": "fixture",
            "model_label": "none",
            "time_limit_seconds": 120,
            "provider_receipt_sha256": receipt_sha,
            "source_set_id": source_set_id,
            "variant_tool_profile_sha256": sha256(variant.encode()),
        },
        "freshness": {
            "profile": "codebase-memory-git-v1",
            "status": "fresh",
            "mismatch_count": 0,
            "checked_at": WHEN,
            "validator_version": "1",
            "check_artifact_sha256": sha256(b"ok"),
        },
        "navigation_oracle": {"pre_registered": True, "oracle_id": "value", "status": "matched"},
        "trace": {
            "sha256": sha256(f"trace {variant}".encode()),
            "event_count": 9,
            "graph_query_calls": 3 if graph else 0,
            "rg_calls": 1 if graph else 4,
            "open_calls": 2 if graph else 4,
            "mutating_provider_calls": 0,
        },
    }


DRIFTS: dict[str, Callable[[Fixture], object]] = {
    "none": lambda f: None,
    "touch-indexed": lambda f: (f.base / FIRST).touch(),
    "edit-indexed": lambda f: f.put(FIRST, "edited = 1\n"),
    "edit-same-size-and-mtime": lambda f: f.flip(FIRST),
    "edit-already-dirty": lambda f: f.put(DRAFT, "draft = 2\n"),
    "edit-unindexed-in-scope": lambda f: f.put("repo/src/NOTES.txt", "edited\n"),
    "delete-indexed": lambda f: f.remove(FIRST),
    "symlink-indexed": lambda f: f.symlink(FIRST),
    "hardlink-indexed": lambda f: os.link(f.base / FIRST, f.base / "second-name"),
    "stage-only": lambda f: f.git("add", "src/draft.py"),
    "untracked-in-scope": lambda f: f.put("repo/src/new.py", "new = 1\n"),
    "ignored-in-scope": lambda f: f.put("repo/src/new.gen.py", "new = 1\n"),
    "edit-outside-scope": lambda f: f.put("repo/README.md", "edited\n"),
    "new-head": lambda f: f.git("commit", "-q", "--allow-empty", "-m", "empty"),
    "other-branch": lambda f: f.git("switch", "-q", "-c", "other"),
    "detached-head": lambda f: f.git("switch", "-q", "--detach"),
    "git-dir-missing": lambda f: (f.repo / ".git").rename(f.base / "moved"),
    "root-missing": lambda f: f.repo.rename(f.base / "moved"),
    "root-symlinked": lambda f: f.symlink("repo"),
    "cbmignore-changed": lambda f: f.put("repo/.cbmignore", "*.md\n"),
    "cbmignore-missing": lambda f: f.remove("repo/.cbmignore"),
    "info-exclude-changed": lambda f: f.put("repo/.git/info/exclude", "*.tmp\n"),
    "global-exclude-appeared": lambda f: f.put("home/ignore-absent", "*.tmp\n"),
    "global-exclude-changed": lambda f: f.put("home/ignore-present", "*.tmp\n"),
    "global-exclude-missing": lambda f: f.remove("home/ignore-present"),
    "codex-enables-index-repository": lambda f: f.put(CODEX, "[mcp_servers.codebase-memory]\n"),
    "claude-config-changed": lambda f: f.put(CLAUDE, "{}\n"),
    "client-config-missing": lambda f: f.remove(CLAUDE),
    "binary-changed": lambda f: f.flip(BINARY),
    "binary-missing": lambda f: f.remove(BINARY),
    "binary-symlinked": lambda f: f.symlink(BINARY),
    "store-changed": lambda f: f.flip(STORE),
    "config-db-changed": lambda f: f.flip(CONFIG),
    "artifact-changed": lambda f: f.flip(ARTIFACT),
    "artifact-missing": lambda f: f.remove(ARTIFACT),
    "index-not-ready": lambda f: f.receipt["index"].update(status="indexing"),
    "index-degraded": lambda f: f.receipt["index"].update(degraded_observed=True),
    "index-skipped-files": lambda f: f.receipt["index"].update(skipped_count_observed=2),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path, nargs="?", metavar="DIR")
    parser.add_argument("--files", type=int, default=5, metavar="N", help="files to index")
    parser.add_argument("--drift", choices=DRIFTS, default="none", metavar="NAME")
    parser.add_argument("--list", action="store_true", help="print the drift names")
    args = parser.parse_args()
    if args.list:
        print("\n".join(DRIFTS))
        return
    if args.dir is None or args.files < 2 or args.dir.is_file() or any(args.dir.glob("*")):
        parser.error("give a new or empty DIR, and --files of 2 or more")
    fixture = Fixture(args.dir.resolve(), args.files)
    DRIFTS[args.drift](fixture)
    text = json.dumps(fixture.receipt, indent=1) + "\n"
    fixture.put("receipt.json", text)
    source_set_id = fixture.receipt["source_manifest"]["source_set_id"]
    for name, graph in (("rg", False), ("graph", True)):
        record = run_record(graph, sha256(text.encode()), source_set_id)
        fixture.put(f"bench/{name}.json", json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
