"""The frame of a chart. Its background is white, so that it can be read on a dark page too."""


def picture(width, height, parts):
    size = f'width="{width}" height="{height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
