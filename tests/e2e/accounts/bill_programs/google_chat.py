"""Asks Google's client at the URL and with the key that are given, twice plainly and twice for a stream."""

import sys

from google import genai

client = genai.Client(api_key=sys.argv[2], http_options={"base_url": sys.argv[1]})
asked = {"model": "gemini-2.5-flash", "contents": "What is a weir?"}
for _ in range(2):
    print(client.models.generate_content(**asked).text)
    print("".join(chunk.text for chunk in client.models.generate_content_stream(**asked)))
