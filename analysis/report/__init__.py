"""The HTML report: its verdict, sections, figures and page."""
