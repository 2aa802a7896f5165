"""The chat page's Markdown. The expected HTML follows from the CommonMark and GitHub specifications."""

from playwright.sync_api import Page

CASES = {
    "*a* **b** ***c*** ~~d~~ `e`": (
        "<p><em>a</em> <strong>b</strong> <em><strong>c</strong></em> <del>d</del> <code>e</code></p>"
    ),
    "*a**b**c*": "<p><em>a<strong>b</strong>c</em></p>",
    "snake_case_name, 2 * 3 * 4, \\*a\\*": "<p>snake_case_name, 2 * 3 * 4, *a*</p>",
    "`` a`*b* `` and ` open": "<p><code>a`*b*</code> and ` open</p>",
    "# a #\nb\r\n\r\n---\nc\n===": "<h3>a</h3><p>b</p><hr><h3>c</h3>",
    "- a\n  - b\nc\n\n- d\n+ e": (
        "<ul><li><p>a</p><ul><li><p>b\nc</p></li></ul></li><li><p>d</p></li></ul><ul><li><p>e</p></li></ul>"
    ),
    "9. a\n\n10. b\n    ```\n     c\n    ```\n\nd": (
        '<ol start="9"><li><p>a</p></li><li><p>b</p><pre><code> c</code></pre></li></ol><p>d</p>'
    ),
    "> a\nb\n> > c\n\nd": "<blockquote><p>a\nb</p><blockquote><p>c</p></blockquote></blockquote><p>d</p>",
    "````md\n```\n\t*a*\n````\n\n    b": "<pre><code>```\n\t*a*</code></pre><pre><code>b</code></pre>",
    "a\n| b |\n|--:|\n| `c\\|d` |": (
        '<p>a</p><table><thead><tr><th class="right">b</th></tr></thead>'
        '<tbody><tr><td class="right"><code>c|d</code></td></tr></tbody></table>'
    ),
    '[*a*](https://a.test/b_(c) "d")': '<p><a href="https://a.test/b_(c)"><em>a</em></a></p>',
    "(http://a.test/b_c_d).": '<p>(<a href="http://a.test/b_c_d">http://a.test/b_c_d</a>).</p>',
    "[http://a.test](http://b.test)": '<p><a href="http://b.test/">http://a.test</a></p>',
}
# Where the page departs from them, as its manual says.
DEPARTURES = {
    "<script>a</script> <b onclick=c>&lt;": "<p>&lt;script&gt;a&lt;/script&gt; &lt;b onclick=c&gt;&amp;lt;</p>",
    "[a](javascript:b()) [c](data:d) [e](/f)": "<p>[a](javascript:b()) [c](data:d) [e](/f)</p>",
    '![a](http://a.test/"b=c)': '<p><a href="http://a.test/%22b=c">a</a></p>',
    "\\(a*b*c\\) $d*e*f$ $5 *g* $6": "<p>\\(a*b*c\\) $d*e*f$ $5 <em>g</em> $6</p>",
    "$$\na\n- b\n$$\nc": "<pre><code>a\n- b</code></pre><p>c</p>",
    "1. a\n  - [x] b": '<ol start="1"><li><p>a</p><ul><li><p>☑ b</p></li></ul></li></ol>',
    "**注意：**这": "<p><strong>注意：</strong>这</p>",
}
# What a model that is stuck may repeat. A reader that backtracks or recurses without bound fails on these.
REPEATED = ["> ", "- a ", "1. ", "*a ", "**a*", "[", "[a](", "`a``", "\\(", "$a ", "|", "|-\n", " ", "#", "http://"]

RENDER = """async (texts) => {
  const { MarkdownView } = await import("./page/markdown/view.js");
  return texts.map((text) => {
    const view = new MarkdownView();
    view.show(text);
    for (const figure of view.element.querySelectorAll("figure")) figure.replaceWith(figure.lastChild);
    return view.element.innerHTML.replace(/ (title|target|rel|tabindex)="[^"]*"/g, "");
  });
}"""
FIRST_DIFFERENCE = """async (text) => {
  const { MarkdownView } = await import("./page/markdown/view.js");
  const streamed = new MarkdownView();
  for (let length = 1; length <= text.length; length++) {
    const whole = new MarkdownView();
    for (const view of [whole, streamed]) view.show(text.slice(0, length));
    if (whole.element.innerHTML !== streamed.element.innerHTML) return text.slice(0, length);
  }
}"""
SECONDS = """async (piece) => {
  const { MarkdownView } = await import("./page/markdown/view.js");
  const started = performance.now();
  new MarkdownView().show(piece.repeat(100_000 / piece.length) + "a");
  return (performance.now() - started) / 1000;
}"""


def check_markdown(page: Page) -> None:
    cases = CASES | DEPARTURES
    for (text, expected), html in zip(cases.items(), page.evaluate(RENDER, list(cases)), strict=True):
        assert html == expected, (text, html)
    assert page.evaluate(FIRST_DIFFERENCE, "\n\n".join(cases)) is None
    for piece in REPEATED:
        assert page.evaluate(SECONDS, piece) < 10, piece
