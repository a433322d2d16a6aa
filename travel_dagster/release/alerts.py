"""The webhook, which reports held releases and failed runs. It never quotes the input."""

import html
import json
import logging
import os
import time
import urllib.error
import urllib.request
from http import HTTPStatus
from http.client import HTTPException
from typing import Any

from travel_dagster.errors import TravelError
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.store.artifact import Artifact

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10
RETRY_DELAYS_SECONDS = (1, 4, 16)
MAX_RETRY_AFTER_SECONDS = 60


def alert_hold(project: ProjectFolder, decision: Artifact, run_id: str | None = None) -> None:
    """Post the value of the `release` asset to the webhook, if its outcome is "held"."""
    if decision["outcome"] == "held":
        _send_alert(project, "a release was held back", decision["alert"], run_id)


def alert_failure(
    project: ProjectFolder, run_id: str | None = None, failed_step: str | None = None
) -> None:
    """Post the names of the checks, or else of the step, that failed. Messages can quote cells."""
    causes = dict.fromkeys(
        f"{entry.asset} failed its {check.name} check."
        for entry in project.store.list_entries()
        for check in entry.errors
    )
    cause = " ".join(causes) or (f"The step {failed_step} failed." if failed_step else "")
    _send_alert(project, "a run failed", f"{cause} The run's log has the details.".strip(), run_id)


def _send_alert(project: ProjectFolder, event: str, cause: str, run_id: str | None) -> None:
    """Post JSON whose `text` suits Slack and Mattermost. A failure to do so is only logged."""
    webhook, project_name = project.config.automation.webhook, project.path.name
    if webhook is None:
        return
    body = {
        # Chat services read <...> as links and mentions.
        "text": html.escape(f"travel-dagster, {project_name}: {event}. {cause}", quote=False),
        "project": project_name,
        "event": event,
        "cause": cause,
        "run_id": run_id,
    }
    try:
        _post_with_retries(_resolve_url(webhook), body)
    except (OSError, HTTPException, ValueError, TravelError) as error:
        # The URL is a secret, and the other two types of error quote it.
        reason = error if isinstance(error, OSError | TravelError) else type(error).__name__
        logger.warning("The webhook failed (%s). Check automation.webhook.", reason)


def _resolve_url(webhook: str) -> str:
    url = os.environ.get(webhook[1:], "") if webhook.startswith("$") else webhook
    if not url.startswith(("http://", "https://")):
        raise TravelError(f"{webhook} holds no http(s) URL")
    return url


def _post_with_retries(url: str, body: dict[str, Any]) -> None:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    opener = urllib.request.build_opener(_RedirectRefuser)
    for delay in (*RETRY_DELAYS_SECONDS, None):
        try:
            opener.open(request, timeout=TIMEOUT_SECONDS).close()
            break
        except urllib.error.HTTPError as error:
            error.close()
            is_transient = error.code == HTTPStatus.TOO_MANY_REQUESTS or error.code >= 500
            if delay is None or not is_transient:
                raise
            retry_after = error.headers.get("Retry-After", "")
            time.sleep(
                min(int(retry_after), MAX_RETRY_AFTER_SECONDS) if retry_after.isdecimal() else delay
            )


class _RedirectRefuser(urllib.request.HTTPRedirectHandler):
    """Makes a redirect an HTTPError: following it would send a GET without the body."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None
