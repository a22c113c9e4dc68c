"""The console's views. The API renders them as HTML, and `static/console` shows them and keeps them fresh."""
