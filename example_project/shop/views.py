from uuid import uuid4

import django
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from shop.checkout import place_order
from shop.forms import OrderForm
from shop.tasks import export_orders

if django.VERSION >= (6, 0):
    from django.tasks.exceptions import TaskResultDoesNotExist
else:
    from django_tasks.exceptions import TaskResultDoesNotExist


def home(request: HttpRequest) -> HttpResponse:
    form = OrderForm(request.POST or None)
    if form.is_valid():
        return redirect("result", place_order(**form.cleaned_data))
    return render(request, "shop/home.html", {"form": form})


@require_POST
def start_export(request: HttpRequest) -> HttpResponse:
    return redirect("result", export_orders.enqueue(uuid4()).id)


def show_result(request: HttpRequest, result_id: str) -> HttpResponse:
    """Show any task's result. Its id cannot be guessed, so it is safe in a URL."""
    try:
        result = export_orders.get_backend().get_result(result_id)
    except TaskResultDoesNotExist:
        raise Http404("There is no such result.") from None
    return render(request, "shop/result.html", {"result": result})
