"""A copy of the project that lacks a release's commit says so."""

import pytest

from tests.upgrade.releases import CHECKOUT, RELEASES, MissingHistoryError, output_of, require_history


def test_a_shallow_clone_is_told_the_commit_and_the_remedy(tmp_path):
    output_of("git", "clone", "--depth=1", "--no-checkout", CHECKOUT.as_uri(), tmp_path)

    with pytest.raises(MissingHistoryError, match=f"{RELEASES[0]}.*git fetch --unshallow"):
        require_history(RELEASES[0], tmp_path)


def test_a_source_archive_is_told_the_commit_and_the_remedy(tmp_path):
    with pytest.raises(MissingHistoryError, match=f"{RELEASES[0]}.*git clone"):
        require_history(RELEASES[0], tmp_path)
