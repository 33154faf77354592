"""Publishes each article exactly once, even to a blog that cannot spot a repeat.

    BLOG_URL=https://blog.example onward agent publish:agent
    onward submit publish --id launch-notes --payload '{"title": "Launch", "body": "It is out."}'

The blog takes `POST /posts/KEY`, and answers `GET /posts/KEY` with the post or 404.
"""

import os
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from onward.agent import Agent, Context

agent = Agent(slots=4)


class Article(BaseModel):
    title: str
    body: str


def address(context: Context) -> str:
    # The key, unlike the attempt's id, is the same after a retry or a resubmission.
    return f"{os.environ['BLOG_URL']}/posts/{quote(context.key, safe='')}"


def find_post(context: Context) -> object:
    reply = httpx.get(address(context))
    if reply.status_code == 404:
        return None
    # Any other error is raised, and means "cannot tell". It must never pass for "absent".
    return reply.raise_for_status().json()


@agent.task("publish", verify=find_post)
def publish(article: Article, context: Context) -> None:
    context.log("publishing", article.title)
    context.count_request()
    httpx.post(address(context), json=article.model_dump()).raise_for_status()


if __name__ == "__main__":
    agent.run()
