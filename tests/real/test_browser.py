"""A page served in one step is opened by headless Chromium in the next."""

from PIL import Image

from tests.run.test_background import answered, start

PAGE = "<body style='margin:0;background:rgb(0,128,0)'><script>document.write(6 * 7)</script>"
CHROMIUM = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking --window-size=400,300"


async def test_chromium_opens_a_page_that_an_earlier_step_began_to_serve(bot, model):
    _, request = await bot.begin()
    request = await answered(model, request, "write_file", path="index.html", content=PAGE)
    id, request = await start(model, request, "python3 -u -m http.server 8000")
    request = await answered(model, request, "process", id=id, pattern="Serving")
    look = f"{CHROMIUM} --screenshot=page.png --dump-dom http://localhost:8000/ 2>/dev/null"
    request = await answered(model, request, "shell", command=look)
    assert "</script>42" in request.last
    with Image.open(bot.workspace() / "page.png") as page:
        assert page.convert("RGB").getpixel((200, 100)) == (0, 128, 0)
    assert '"GET / HTTP/1.1" 200' in (await answered(model, request, "process", id=id)).last
