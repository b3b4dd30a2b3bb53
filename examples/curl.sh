#!/bin/sh
# Start `standin`, or `standin demo --serve`, first.
set -eu
url=${STANDIN_URL:-http://127.0.0.1:8000}

# A whole answer. The headers say which model served it, and why.
curl -sS -i "$url/v1/chat/completions" -H 'content-type: application/json' \
  -d '{"model": "default", "messages": [{"role": "user", "content": "Count the words in a text."}]}'
echo

# A stream in Anthropic's protocol, from the same models.
curl -sS -N "$url/v1/messages" -H 'content-type: application/json' \
  -d '{"model": "default", "max_tokens": 500, "stream": true, "messages": [{"role": "user", "content": "Again."}]}'

curl -sS "$url/health"
echo
