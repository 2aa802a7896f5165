"""Draw five pictures, and record what FP32 transformers makes of them with SmolVLM. Needs pillow and blake3 too."""

import json

import torch
from blake3 import blake3
from PIL import Image, ImageDraw, ImageFont
from record_models import DATA
from transformers import AutoModelForImageTextToText, AutoProcessor

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Describe this image in detail."
TOKENS = 64
NEAR_TIE = 0.01


def canvas(width: int, height: int, colour: str = "white") -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", (width, height), colour)
    return image, ImageDraw.Draw(image)


def sign() -> Image.Image:
    image, draw = canvas(900, 200, "lightyellow")
    draw.text((30, 40), "The ferry leaves at 7:45\nfrom pier number nine.", "black", ImageFont.load_default(52))
    return image


def chart() -> Image.Image:
    (image, draw), font = canvas(640, 470), ImageFont.load_default(24)
    draw.text((200, 15), "Fruit sold on Monday", "black", font)
    draw.line([(50, 60), (50, 410), (610, 410)], "black", 2)
    for index, (name, count, colour) in enumerate(
        [("Apples", 30, "red"), ("Pears", 12, "green"), ("Plums", 21, "purple")]
    ):
        left, top = 90 + 175 * index, 410 - 10 * count
        draw.rectangle([left, top, left + 120, 409], colour)
        draw.text((left + 45, top - 30), str(count), "black", font)
        draw.text((left + 25, 420), name, "black", font)
    return image


def shapes() -> Image.Image:
    image, draw = canvas(333, 333)
    draw.ellipse([20, 20, 150, 150], "red")
    draw.rectangle([190, 30, 310, 150], "blue")
    draw.polygon([(166, 180), (80, 315), (252, 315)], "green")
    return image


def signal() -> Image.Image:
    image, draw = canvas(211, 500, "skyblue")
    draw.rounded_rectangle([45, 20, 165, 380], 20, "black")
    draw.rectangle([95, 380, 115, 500], "grey")
    for index, colour in enumerate(["red", "orange", "lime"]):
        draw.ellipse([60, 40 + 115 * index, 150, 130 + 115 * index], colour)
    return image


def receipt() -> Image.Image:
    """Larger than the model takes, so it is shrunk."""
    image, draw = canvas(560, 2400)
    lines = ["CORNER CAFE", "Tea 2.50", "Soup 6.00", "Bread 1.20", "Total 9.70", "Thank you"]
    draw.text((30, 100), "\n".join(lines), "black", ImageFont.load_default(72), spacing=300)
    return image


def main() -> None:
    processor = AutoProcessor.from_pretrained(MODEL, backend="pil")
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}]
    recorded = {}
    for picture in [sign, chart, shapes, signal, receipt]:
        image, name = picture(), f"{picture.__name__}.png"
        image.save(DATA / "images" / name, optimize=True)
        text = processor.apply_chat_template(chat, add_generation_prompt=True)
        inputs = processor(text=text, images=[image], return_tensors="pt")
        result = model.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=TOKENS,
            eos_token_id=-1,
            output_logits=True,
            return_dict_in_generate=True,
        )
        best = torch.cat(result.logits).topk(2)
        margins = (best.values[:, 0] - best.values[:, 1]).tolist()
        # Views, then squares of 4 by 4 patches, then patches, then channels: the order in which kerncast holds them.
        pixels = inputs["pixel_values"][0].reshape(-1, 3, 8, 4, 16, 8, 4, 16).permute(0, 2, 5, 3, 6, 1, 4, 7)
        recorded[name] = {
            "question": PROMPT,
            "pixels_blake3": blake3(pixels.contiguous().numpy().tobytes()).hexdigest(),
            "prompt_blake3": blake3(inputs["input_ids"].int().numpy().tobytes()).hexdigest(),
            "tokens": result.sequences[0, inputs["input_ids"].shape[1] :].tolist(),
            "near_ties": {
                at: {"margin": round(margin, 4), "second": int(best.indices[at, 1])}
                for at, margin in enumerate(margins)
                if margin < NEAR_TIE
            },
        }
        print(name, processor.decode(recorded[name]["tokens"]))
    lines = [f"{json.dumps(name)}: {json.dumps(fields)}" for name, fields in recorded.items()]
    (DATA / "images/recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
