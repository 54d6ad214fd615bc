import re


def extract_code_blocks(markdown_text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", markdown_text, re.MULTILINE | re.DOTALL)
