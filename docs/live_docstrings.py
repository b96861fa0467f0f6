"""An extension for the API page, which otherwise reads the source and would miss the keywords that are shared."""

import griffe


class LiveDocstrings(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        if any(decorator.callable_path.endswith((".shares_keywords", ".built_in")) for decorator in func.decorators):
            func.docstring.value = griffe.dynamic_import(func.path).__doc__
