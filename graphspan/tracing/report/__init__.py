"""The pages that `Timeline.to_html` and `Plan.to_html` return. Imported only when one is made."""
