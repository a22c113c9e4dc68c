from django.contrib.auth.views import LoginView
from django.urls import path
from shop import views

urlpatterns = [
    path("", views.chat),
    path("ask/", views.ask, name="ask"),
    path("webhook/", views.webhook, name="webhook"),
    path("accounts/login/", LoginView.as_view(template_name="shop/login.html")),
]
